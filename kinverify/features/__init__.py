"""Faces to descriptors `(B, blocks, dim)`."""

from kinverify.features.backbone import Backbone, ModuleBackbone
from kinverify.features.colour import LabFilters, LabQuantiles, mean_chroma
from kinverify.features.dense import DenseSIFT
from kinverify.features.hog import HOG
from kinverify.features.lbp import LBP, ThreePatchLBP
from kinverify.features.learnt import CSVDD, LearntDescriptor
from kinverify.features.onnx import OnnxBackbone
from kinverify.features.patches import PixelPatches
from kinverify.features.precomputed import Precomputed
from kinverify.features.pretrained import DINOv2, TimmBackbone, TorchvisionBackbone
from kinverify.features.sift import PatchSIFT
from kinverify.features.similarity import FlowSimilarity

__all__ = [
    "CSVDD",
    "HOG",
    "LBP",
    "Backbone",
    "DINOv2",
    "DenseSIFT",
    "FlowSimilarity",
    "LabFilters",
    "LabQuantiles",
    "LearntDescriptor",
    "ModuleBackbone",
    "OnnxBackbone",
    "PatchSIFT",
    "PixelPatches",
    "Precomputed",
    "ThreePatchLBP",
    "TimmBackbone",
    "TorchvisionBackbone",
    "mean_chroma",
]
