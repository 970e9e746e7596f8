"""Real images and PDFs, and the blocks that hold them."""

import base64
import io

from PIL import Image
from reportlab.pdfgen.canvas import Canvas


def picture(width, height, format="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, format)
    return file.getvalue()


def pdf(*pages, **options):
    """A page is its lines of text."""
    file = io.BytesIO()
    canvas = Canvas(file, invariant=True, **options)
    for page in pages:
        for at, line in enumerate(page.splitlines()):
            canvas.drawString(40, 800 - 12 * at, line)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


def block(content, media_type="image/png", **more):
    source = {"type": "base64", "media_type": media_type, "data": encoded(content)}
    return {"type": "document" if "pdf" in media_type else "image", "source": source} | more
