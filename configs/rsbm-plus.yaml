# ours: whitened, mirrored SIFT at two scales, with identity-plus-low-rank matrices
model:
  class_path: kinverify.methods.WhitenedRSBM
