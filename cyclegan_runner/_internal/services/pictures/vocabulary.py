"""The only words that a model may learn from its training files' headers. Any other text may name a person."""

import re
from collections.abc import Mapping
from typing import Any

# DICOM's defined terms for the modalities of images, and for the units of PET and of doses.
_MODALITIES = frozenset(
    "BDUS BI BMD CFM CR CT DG DMS DX ES GM IO IVOCT IVUS LS MG MR NM OCT OP OPM OPT OPTBSV OPTENF OT PA PT PX RF RG "
    "RTDOSE RTIMAGE SEG SM TG US XA XC".split()
)
_UNITS = frozenset(
    "1CM BQML CM2 CM2ML CNTS CPS GML MGMINML MLG MLMING MLMINML MLML NONE PCNT PROPCNTS PROPCPS STDDEV UMOLMINML "
    "UMOLML GY RELATIVE".split()
)
_WORDS = (
    # Colours, and kinds of light.
    "red green blue cyan magenta yellow gr[ae]y alpha far near uv ir nir swir[12]? tir lwir infrared thermal edge "
    "rededge[123]? coastal aerosol cirrus pan panchromatic bf brightfield phase contrast dic transmitted shg "
    # Stains, and what they commonly mark.
    "dapi hoechst draq[57] fitc tritc apc pe percp rhodamine phalloidin wga cy[2357] cy[35]\\.5 alexa alexafluor fluor "
    "af atto opal [em]?[bcgry]fp mcherry tdtomato dsred mscarlet mitotracker lysotracker h(ae|e)matoxylin eosin dab "
    "dna rna nucleus nuclei nuclear nucleoli cytoplasm membrane mito mitochondria er golgi agp f-actin actin "
    "([αβ]-|beta-)?tubulin microtubules lamin h2b vimentin map2 nfh neun gfap iba1 tuj1 sox2 ki-?67 panck ck sma "
    "foxp3 pd-?l?1 her2 cd\\d{1,3}(r?[abo])? "
    # Bands of satellites, and what is computed from them.
    "(sr_|st_)?b\\d\\d?a? vv vh hh hv ndvi ndwi evi nbr scl aot wvp cld snw qa(60)? dem elevation slope mask "
    # Numbers: of a channel or band, and of a wavelength.
    "(c|ch|channel|band)[ _-]?\\d\\d? (af|alexa|atto|opal)?[3-9]\\d\\d(nm)? [12]\\d{3}.?nm 33342 [1-4] "
    "nm central wavelength"
).split()
_WORD = f"({'|'.join(_WORDS)})"
_NAME = re.compile(rf"{_WORD}([ _,/(-]+{_WORD}\)?){{0,4}}", re.IGNORECASE)
_MOST_DIGITS = 6  # More could spell a date or a case's number.


def storable(meaning: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a `Reader.meaning` without the text that is outside the vocabulary.

    A channel's name is kept whole or not at all, since `Green` in `Green_1961.czi` is no colour.
    """
    kept = dict(meaning)
    names = [name if _is_known(name) else "" for name in kept.pop("channel_names", ())]
    if any(names):
        kept["channel_names"] = names
    if kept.get("modality", "OT") not in _MODALITIES:
        kept["modality"] = "OT"  # "Other"
    if kept.get("units") not in _UNITS:
        kept.pop("units", None)
    return kept


def _is_known(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and sum(map(str.isdigit, name)) <= _MOST_DIGITS
