"""All tasks at once, shuffled: what could be learnt if nothing had to be remembered."""

from vcodes.continual.method import Method
from vcodes.continual.methods.finetune import Finetune


class Joint(Finetune):
    all_at_once = True


class JointPixels(Method):
    """The same classifier on pixels, which shows what coding costs."""

    all_at_once = True
