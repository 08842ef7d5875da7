"""Reading labelled images in the field's formats, validating them, and splitting them."""
