import base64
import json
import math
import subprocess
from pathlib import Path

import openai
import pytest
from conftest import COMMAND, JUDGE, OPTIONS, by_key


@pytest.fixture(scope="module")
def client():
    with subprocess.Popen([COMMAND, "serve", "--port", "0", *OPTIONS], stderr=subprocess.PIPE, text=True) as server:
        address = next(line.split()[-1] for line in server.stderr if line.startswith("listening"))
        yield openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)
        server.terminate()
        assert server.wait(60) == 0


def data_url(path):
    return "data:image;base64," + base64.b64encode(Path(path).read_bytes()).decode()


def ask(client, item, text, **options):
    content = [{"type": "image_url", "image_url": {"url": data_url(item["image"])}}, {"type": "text", "text": text}]
    return client.chat.completions.create(model=JUDGE, messages=[{"role": "user", "content": content}], **options)


def test_a_scripts_own_vqascore_is_the_command_lines(client, items, reference):
    question = f'Does this image show "{items[0]["prompt"]}"? Answer Yes or No.'
    reply = ask(client, items[0], question, max_tokens=1, logprobs=True, top_logprobs=5)
    rivals = {rival.token: rival.logprob for rival in reply.choices[0].logprobs.content[0].top_logprobs}
    assert len(rivals) == 5 and math.exp(rivals[" Yes"]) == pytest.approx(reference[0]["scores"]["vqascore"], abs=1e-6)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 1)
    assert [model.id for model in client.models.list()] == [JUDGE]


def test_text_streams_stops_samples_and_follows_a_schema(client, items):
    whole = ask(client, items[0], "Describe it.", max_tokens=10).choices[0].message.content
    assert (
        "".join(
            chunk.choices[0].delta.content
            for chunk in ask(client, items[0], "Describe it.", max_tokens=10, stream=True)
        )
        == whole
    )
    assert ask(client, items[0], "Describe it.", max_tokens=10, stop=" ").choices[0].message.content == whole.split()[0]
    samples = [
        ask(client, items[0], "Describe it.", max_tokens=10, temperature=1.2, seed=1, n=3).choices for _ in range(2)
    ]
    assert samples[0] == samples[1] and len({choice.message.content for choice in samples[0]}) > 1

    schema = {"type": "object", "properties": {"color": {"enum": ["blue", "red"]}}}
    reply = ask(
        client,
        items[0],
        "What color is the circle?",
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    )
    assert json.loads(reply.choices[0].message.content) == {"color": "red"}
    with pytest.raises(openai.BadRequestError, match="top_logprobs"):
        ask(client, items[0], "Hi", logprobs=True, top_logprobs=99)


def test_earlier_turns_reach_the_judge(client):
    turns = [
        ("system", "Be brief."),
        ("user", "My name is Zoe."),
        ("assistant", "Hello."),
        ("user", "What is my name?"),
    ]
    messages = [{"role": role, "content": text} for role, text in turns]
    assert (
        "Zoe"
        in client.chat.completions.create(model=JUDGE, messages=messages, max_tokens=12).choices[0].message.content
    )


def test_the_score_route_gives_the_command_lines_scores(client, items, reference):
    body = {"metric": "vqascore", "items": [{**item, "image": data_url(item["image"])} for item in items]}
    assert by_key(client.post("/score", body=body, cast_to=object)["records"]) == by_key(reference)
