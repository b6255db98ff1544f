"""A photograph to aligned faces."""

from kinverify.photos.choice import SeveralFaces, choose_faces
from kinverify.photos.finder import FaceFinder, Finding
from kinverify.photos.found import AlignedFace
from kinverify.photos.framing import Framing
from kinverify.photos.reading import Photo

__all__ = ["AlignedFace", "FaceFinder", "Finding", "Framing", "Photo", "SeveralFaces", "choose_faces"]
