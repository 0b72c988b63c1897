"""Copies a policy's state to another executor between two frames, without missing a deadline."""

import asyncio
import contextlib

from holeshot.bridge.execution.executor import PolicyExecutor

_EXPORT_TIMEOUT_S = 1.0  # for the source to finish its frame; after it, no state is exported


async def transfer_state(
    source: PolicyExecutor, target: PolicyExecutor, hold_s: float, *, lockstep: bool
) -> None:
    """Export from `source` and import into `target`. The caller must resume both afterwards.

    `source` starts no frame for `hold_s` after the export begins. If the transfer takes longer, it
    continues, and logs the IMU samples that the exported state lacks. In lockstep it always waits.

    Raises:
        PolicyError: If the policy of `target` refuses the state.
    """
    await target.pause()
    state = None
    resume_timer = None
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if lockstep else _EXPORT_TIMEOUT_S):
                await source.pause()
                source.start_imu_log()
                if not lockstep:
                    resume_timer = asyncio.get_running_loop().call_later(hold_s, source.resume)
                state = await source.export_state()
        if resume_timer is None and not lockstep:  # `source` is hung
            source.resume()
        await target.import_state(state, source.instance_id)
    finally:
        if resume_timer:
            resume_timer.cancel()
