"""`AutoSVC` and `AutoSVR`: a layer that turns a raw table into fits of `SVC` or `SVR`."""
