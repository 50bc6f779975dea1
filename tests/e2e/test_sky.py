import pytest
from chat import stream
from processes import DEVICE, Launcher, smollm2


@pytest.mark.parametrize("file_format", ["safetensors", "gguf"])
def test_smollm2_streams_why_the_sky_is_blue(lazaret: Launcher, file_format: str) -> None:
    server = lazaret.serve(smollm2(file_format))
    answer = stream(server.client, temperature=0, max_tokens=80)
    (node,) = server.nodes()
    print(f"{node['device']['name']}: {answer.text}")
    assert node["device"]["id"].startswith(DEVICE.removesuffix("auto"))
    # The wording turns on near ties, which fall differently from one device to the next.
    text = answer.text.lower()
    assert all(word in text for word in ("sky", "blue", "light"))
    assert any(word in text for word in ("scatter", "wavelength", "atmosphere"))
    assert answer.fingerprints == {node["models"][0]["plan_hash"]}
