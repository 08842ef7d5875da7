"""Reading and writing image and video files. `formats.FORMATS` lists what is read, written and refused."""
