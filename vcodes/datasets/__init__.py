"""Annotations to examples: which spans of which files a dataset holds, with their labels."""

from vcodes.datasets.dataset import Dataset
from vcodes.datasets.find import find_examples

__all__ = ["Dataset", "find_examples"]
