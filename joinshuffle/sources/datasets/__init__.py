"""This package reads pyarrow Datasets. Workers scan their fragments through pyarrow, which knows their options."""
