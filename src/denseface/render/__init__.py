"""Images made from an image and its faces. No function modifies its input."""
