from holeshot.policies import Policy
from holeshot.protocol import Control, Frame


class Spin(Policy):
    """Yaws in place."""

    def act(self, frame: Frame) -> Control:
        return Control.sticks(yaw=0.2)
