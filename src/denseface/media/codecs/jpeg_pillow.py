"""The parts of JPEG support that need Pillow, whose import the usual path avoids."""

import io
from typing import Any

from PIL import JpegImagePlugin

from denseface.media.codecs.pillow import PillowDecoder, open_with_pillow


def get_quality_options(image: JpegImagePlugin.JpegImageFile) -> dict[str, Any]:
    """Return the arguments of `Image.save` that reproduce the quantization and layout of `image`."""
    return {
        "qtables": image.quantization,
        "quality": -1,  # use the tables unscaled
        "subsampling": JpegImagePlugin.get_sampling(image),
        "progressive": "progressive" in image.info,
    }


class PillowJpegDecoder(PillowDecoder):
    """Decodes a JPEG with any chroma subsampling or an irregular header, at full size."""

    image: JpegImagePlugin.JpegImageFile

    def __init__(self, content: bytes) -> None:
        super().__init__(open_with_pillow(JpegImagePlugin.JpegImageFile, io.BytesIO(content)))

    def get_encoder_options(self) -> dict[str, Any]:
        return get_quality_options(self.image)
