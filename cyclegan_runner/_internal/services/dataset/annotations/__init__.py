"""What a labelled set says of its pictures: class folders, masks, YOLO and COCO."""
