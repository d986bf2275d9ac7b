"""The benchmark's requests, in the format of `imjudge ask`, over seeded pictures that no system has seen."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from pictures import draw_picture
from reference import Json, request

RUBRIC_TOKENS = 220
SUBJECTS = ["fox", "kettle", "bridge", "violin", "child", "cactus", "train", "castle"]
PLACES = ["in the snow", "on a beach", "under water", "at night", "in a kitchen", "on the moon", "in fog"]
QUESTIONS = [
    "Is there a {subject} in the image?",
    "Does the scene take place {place}?",
    "Are the colours mostly warm?",
    "Can you see more than one object?",
    "Was this made with a camera?",
    "Would the shadows be possible in real light?",
    "Has any text been written on it?",
    "Do all the edges look sharp?",
]
RUBRICS = [
    "You judge whether a generated picture does what its prompt asks. Look for every object that the prompt names, "
    "then for its colour, number, size and place. Take off a little for a wrong detail, and more for a lost object. ",
    "Decide how real and how clean this picture looks. Check the light, the shadows and the distances, and then look "
    "for warped shapes, smeared faces, stray marks and parts that do not belong together. Ignore what it is about. ",
]
ENDINGS = ["Answer Yes or No. Rate it from 0 to 9. The prompt: a Describe in detail"]
TEXTS = [*SUBJECTS, *PLACES, *QUESTIONS, *RUBRICS, *ENDINGS]


def rubric(tokenizer: Any, wording: str, ending: str) -> str:
    """The wording, repeated until it and the ending make a rubric of the standard length."""
    room = RUBRIC_TOKENS - len(tokenizer.encode(ending, add_special_tokens=False))
    return str(tokenizer.decode(tokenizer.encode(wording * 10, add_special_tokens=False)[:room])) + ending


def make(workload: str, count: int, side: int, folder: Path, tokenizer: Any, seed: int) -> list[Json]:
    """Requests about `count` new pictures. Every choice is one token, so one pass answers a request."""
    random = np.random.default_rng(seed)
    requests = []
    for index, subject, place in zip(range(count), itertools.cycle(SUBJECTS), itertools.cycle(PLACES)):
        picture = f"{seed}-{index}.jpg"
        draw_picture(side, side, random).save(folder / picture, quality=90)
        if workload == "rubrics":
            endings = [f" Rate it from 0 to 9. The prompt: a {subject} {place}", " Rate it from 0 to 9."]
            texts = [rubric(tokenizer, *pair) for pair in zip(RUBRICS, endings, strict=True)]
            requests += [request(picture, text, picture, choices=list("0123456789")) for text in texts]
        elif workload == "replies":
            requests.append(request(picture, picture, "Describe the image in detail.", max_tokens=64))
        else:
            for question in QUESTIONS[: 8 if workload == "questions" else 1]:
                text = question.format(subject=subject, place=place) + " Answer Yes or No."
                requests.append(request(picture, picture, text, choices=[" Yes", " No"]))
    return requests
