import torch

from apex_mesh.common.nn.heads import Logits
from support.parts import make_agent


def test_the_mean_q_is_the_value_stream():
    network, frames = make_agent("Scripted", "network.streams=[8]").policy, torch.rand(4, 1, 3)
    value = network.head.value(network.torso(frames))
    torch.testing.assert_close(network(frames).mean(1, keepdim=True), value)


def test_a_words_logit_is_the_sum_of_its_five_letters_scores():
    task = make_agent("apex/Wordle-v0", 'env.kwargs.words=["abide", "geese"]').task
    logits, features = Logits(task, [4]), torch.randn(1, 4)
    scores = logits.scores(features).view(5, 26)
    expected = [sum(scores[i, ord(c) - 97] for i, c in enumerate(w)) for w in ("abide", "geese")]
    torch.testing.assert_close(logits(features)[0], torch.stack(expected))
