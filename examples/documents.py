"""Sort messages by topic. Their tf-idf matrix stays sparse from start to end."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from svmfast import LinearSVC

messages = {
    "billing": [
        "My card was charged twice this month",
        "Please send the invoice for March",
        "The invoice shows a refund that never reached my card",
        "Why was I charged after the refund?",
    ],
    "delivery": [
        "The parcel has not arrived",
        "Can the courier leave the parcel next door?",
        "Tracking says that the courier is late",
        "The box arrived wet and a week late",
    ],
    "login": [
        "I forgot my password",
        "The link to reset a password has expired",
        "My account is locked",
        "No code comes when I sign in to my account",
    ],
}
texts = [text for group in messages.values() for text in group]
topics = [topic for topic, group in messages.items() for _ in group]

model = make_pipeline(TfidfVectorizer(stop_words="english"), LinearSVC()).fit(texts, topics)
words = model[0].get_feature_names_out()
for topic, weights in zip(model.classes_, model[-1].coef_, strict=True):
    print(f"{topic} is marked by: {', '.join(words[weights.argsort()[:-4:-1]])}")
for text in ["Where is my parcel?", "I need a refund", "Reset my account"]:
    print(f"{text} -> {model.predict([text])[0]}")
