"""One reader for each label format. Readers parse; `datasets.validation` checks their output against the images."""
