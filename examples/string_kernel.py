"""Find a motif in DNA with a kernel on strings: the count of shared four-letter pieces."""

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from svmfast import SVC

pieces = HashingVectorizer(analyzer="char", ngram_range=(4, 4), alternate_sign=False, norm=None)


def shared_pieces(left, right):
    """svmfast passes two lists of strings, and wants a value for each pair."""
    return pieces.transform(left) @ pieces.transform(right).T


rng = np.random.default_rng(0)
has_motif = rng.random(300) < 0.5
strands = ["".join(rng.choice(list("ACGT"), 30)) for _ in has_motif]
for row in has_motif.nonzero()[0]:
    start = rng.integers(22)
    strands[row] = strands[row][:start] + "TATAAGGC" + strands[row][start + 8 :]

model = SVC(kernel=shared_pieces).fit(strands[:200], has_motif[:200])
print(f"Test accuracy {model.score(strands[200:], has_motif[200:]):.2f}")
print(f"{len(model.support_)} strings are kept, such as {model.support_vectors_[0]}")
