"""The data sets that the CycleGAN authors publish."""

BASE_URL = "https://efrosgans.eecs.berkeley.edu/cyclegan/datasets"
PUBLIC_DATASETS = (
    "apple2orange",
    "cezanne2photo",
    "facades",
    "horse2zebra",
    "iphone2dslr_flower",
    "maps",
    "monet2photo",
    "summer2winter_yosemite",
    "ukiyoe2photo",
    "vangogh2photo",
)
