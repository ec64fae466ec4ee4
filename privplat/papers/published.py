"""Figures as the papers print them."""

from typing import Any

COLORSPACE_COLUMNS = ("F1 SVM", "F1 RF", "F1 XGB", "MSE", "SSIM")

# Table 1 of "Leveraging Multi-Color Spaces as a Defense Mechanism Against Model Inversion Attack": each column's mean
# and standard deviation over ten folds, with F1 in percent.
COLORSPACE_TABLE_1 = {
    "rfmid": {
        "rgb": [(67.67, 3.53), (67.06, 2.71), (65.76, 2.96), (0.027, 0.014), (0.380, 0.106)],
        "hsv": [(67.99, 3.32), (68.91, 2.36), (66.80, 3.27), (0.028, 0.012), (0.293, 0.055)],
        "lab": [(62.80, 4.46), (64.48, 4.15), (63.29, 4.11), (0.029, 0.012), (0.288, 0.076)],
        "rgb-hsv": [(67.61, 2.46), (69.35, 2.28), (67.60, 2.32), (0.042, 0.013), (0.277, 0.081)],
        "rgb-lab": [(64.26, 3.93), (66.20, 3.50), (63.98, 2.93), (0.027, 0.008), (0.344, 0.081)],
        "hsv-lab": [(66.57, 3.16), (68.45, 1.80), (66.89, 1.96), (0.022, 0.002), (0.365, 0.046)],
        "rgb-hsv-lab": [(66.82, 2.61), (68.59, 3.19), (66.23, 3.32), (0.031, 0.015), (0.314, 0.075)],
    },
    "deepdrid": {
        "rgb": [(26.39, 3.83), (28.64, 3.07), (29.45, 3.40), (0.056, 0.021), (0.266, 0.082)],
        "hsv": [(28.18, 3.40), (28.65, 4.12), (29.52, 1.92), (0.052, 0.016), (0.235, 0.089)],
        "lab": [(25.39, 4.96), (25.74, 3.60), (28.68, 3.65), (0.054, 0.017), (0.250, 0.063)],
        "rgb-hsv": [(29.21, 2.73), (29.82, 2.44), (30.52, 3.39), (0.065, 0.018), (0.215, 0.072)],
        "rgb-lab": [(28.15, 1.80), (29.13, 1.88), (29.32, 1.50), (0.046, 0.010), (0.282, 0.076)],
        "hsv-lab": [(28.12, 4.08), (26.59, 1.82), (28.37, 1.95), (0.046, 0.007), (0.292, 0.056)],
        "rgb-hsv-lab": [(30.01, 3.51), (28.61, 3.65), (31.23, 4.20), (0.048, 0.014), (0.282, 0.078)],
    },
}

# "Anonymizing k-Facial Attributes via Adversarial Perturbations": confusion matrices before and after, with a row for
# each true class and a column for each answer, in the order of the classes named.
K_ATTRIBUTE_CONFUSIONS: dict[str, dict[str, Any]] = {
    # Table 3, in percent of each row.
    "celeba": {
        "Male": (("yes", "no"), [[87.70, 12.30], [19.64, 80.36]], [[3.89, 96.11], [100, 0]]),
        "Smiling": (("yes", "no"), [[64.59, 35.41], [24.66, 75.34]], [[0.02, 99.98], [99.90, 0.10]]),
        "Attractive": (("yes", "no"), [[89.31, 10.69], [28.41, 71.59]], [[0.28, 99.72], [99.59, 0.41]]),
    },
    # Table 4, in images.
    "muct": {"gender": (("male", "female"), [[1741, 87], [252, 1626]], [[0, 1828], [1878, 0]])},
}
