"""One `Reader` for each file format. To add a format, write its reader and give it a row in `table.py`."""
