"""An attack that links images by their keypoints."""
