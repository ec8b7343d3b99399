"""The exercises of lesson 08."""

from shardlab.exercises.exercise import Exercise, in_any_order

Message = dict[str, str]
Exchanges = list[tuple[str, str]]  # each earlier question, with its answer


def _message(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def _history(earlier: Exchanges) -> list[Message]:
    messages = []
    for question, answer in earlier:
        messages.append(_message("user", question))
        messages.append(_message("assistant", answer))
    return messages


def _whole_chat(earlier: Exchanges, question: str) -> list[Message]:
    return [*_history(earlier), _message("user", question)]


def _only_the_questions(earlier: Exchanges, question: str) -> list[Message]:
    return [message for message in _whole_chat(earlier, question) if message["role"] == "user"]


def _all_from_the_user(earlier: Exchanges, question: str) -> list[Message]:
    return [_message("user", message["content"]) for message in _whole_chat(earlier, question)]


def _usual_url(url: object) -> object:
    if isinstance(url, str):
        return url.replace("localhost", "127.0.0.1").rstrip("/")
    return url


def _sorted_letters(answer: object) -> object:
    """The letters may be in a list, or in one text such as "a, b and c"."""
    if isinstance(answer, str):
        return sorted(character for character in answer.replace(" and ", "") if character.isalpha())
    return in_any_order(answer)


EXERCISES = {
    "tunnel-url": Exercise(
        right="http://127.0.0.1:9000/v1",
        praise="The client connects to the tunnel's local port, and never to the compute node.",
        mistakes=[
            (
                "http://127.0.0.1:8822/v1",
                "8822 is where ssh logs in. The tunnel's local address comes right after -L.",
            ),
            (
                "http://gpu17:9000/v1",
                "Your laptop cannot reach gpu17, and nothing listens on a port there.",
            ),
            (
                "https://127.0.0.1:9000/v1",
                "ssh encrypts the connection. The server itself uses plain http.",
            ),
            (
                "http://127.0.0.1:9000",
                "The host and the port are right. The OpenAI client also wants /v1 at the end.",
            ),
            ("http://127.0.0.1:8000/v1", "8000 is only the usual port. Read the port after -L."),
        ],
        hint=(
            "The client talks to her own laptop: "
            "http://, then the first two parts after -L, then /v1 and no more."
        ),
        tidy=_usual_url,
    ),
    "chat-history": Exercise(
        right=_whole_chat,
        praise=(
            "So a conversation's prompt grows with every turn. "
            "Lesson 05's prefix cache keeps that cheap."
        ),
        mistakes=[
            (
                lambda earlier, question: [_message("user", question)],
                "That is only the newest message, and the server remembers nothing.",
            ),
            (
                _only_the_questions,
                "The model needs its own earlier answers too.",
            ),
            (
                _all_from_the_user,
                'The answers have the role "assistant".',
            ),
            (
                lambda earlier, question: _history(earlier),
                "The new question is missing. It comes last.",
            ),
        ],
        hint=(
            'Return a list of {"role": ..., "content": ...}: '
            "user and assistant in turn, and the new question last."
        ),
        cases=[([], "Hi"), ([("Hi", "Hello"), ("Who are you?", "A model")], "Thanks")],
    ),
    "who-gets-in": Exercise(
        right=["a", "b", "c"],
        praise=(
            "Only the socket's private folder keeps other users away from every path of the API."
        ),
        mistakes=[
            (["d"], "That choice keeps the other user out. Which choices let them in?"),
            (
                ["a"],
                "Loopback keeps out other machines. It does not keep out other users of this one.",
            ),
            (
                ["a", "b"],
                "--api-key guards /v1 and a few more paths. "
                "/invocations runs the model without it.",
            ),
            (
                ["a", "b", "c", "d"],
                "To use a socket you must enter its folder, and only its owner can.",
            ),
            (
                ["a", "c"],
                "Loopback keeps out other machines. It does not keep out other users of this one.",
            ),
        ],
        hint=(
            "List every letter that lets the other user in. "
            "For each, ask what they could connect to."
        ),
        tidy=_sorted_letters,
    ),
}
