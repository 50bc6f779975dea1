import pytest
from chat import stream
from processes import Launcher, tiny_model


def test_an_answer_served_on_vulkan_begins_as_the_cpus_does(lazaret: Launcher) -> None:
    def likeliest(device: str) -> dict[tuple[int, ...], float]:
        server = lazaret.serve(tiny_model(), "--ctx-size", "256", device=device)
        assert server.nodes()[0]["device"]["id"] == device
        answer = stream(server.client, temperature=0, max_tokens=4, top_logprobs=20)
        return {
            tuple(each["bytes"]): each["logprob"] for each in answer.logprobs[0]["top_logprobs"]
        }

    on_cpu, on_vulkan = likeliest("cpu"), likeliest("vulkan:0")
    for token in list(on_cpu)[:3]:
        assert on_vulkan[token] == pytest.approx(on_cpu[token], abs=0.3)
