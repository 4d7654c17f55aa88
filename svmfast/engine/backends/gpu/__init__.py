"""Fits and predictions on a GPU, written against the array API standard. See docs/gpu.md.

`libraries` isolates the differences between array libraries. `rows` copies X to the device, and
`dataset` computes kernel values there. `matrix` is the solver's gradient store, and `variables`
selects its working sets. `backend` is the entry point.
"""
