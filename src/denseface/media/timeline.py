"""One increasing timeline for files that were concatenated."""

from typing import Any

import av

MAX_FORWARD_JUMP_SECONDS = 10
MAX_BACKWARD_JUMP_SECONDS = 0.1


class Timeline:
    """Shifts the timestamps of joined recordings, so that each continues where the previous one ended."""

    def __init__(self) -> None:
        self._segment_offsets = [0.0]
        self._segment_indices: dict[int, int] = {}
        self._previous_times: dict[int, float] = {}
        self._end_time: float | None = None

    def shift_packet(self, packet: av.Packet[Any]) -> None:
        """Shift the timestamps of the next audio or video packet in place."""
        if packet.dts is None:
            return
        time_base = float(packet.time_base)
        time = packet.dts * time_base
        segment_index = self._segment_indices.get(packet.stream_index, len(self._segment_offsets) - 1)
        previous_time = self._previous_times.get(packet.stream_index)
        if previous_time is not None and self._end_time is not None:
            is_backward_jump = time < previous_time - MAX_BACKWARD_JUMP_SECONDS
            is_forward_jump = time + self._segment_offsets[segment_index] > self._end_time + MAX_FORWARD_JUMP_SECONDS
            if is_backward_jump or is_forward_jump:
                segment_index += 1
                # The first stream to reach a segment sets the offset for all, which keeps them synchronized.
                if segment_index == len(self._segment_offsets):
                    self._segment_offsets.append(self._end_time - time)
        self._segment_indices[packet.stream_index] = segment_index
        self._previous_times[packet.stream_index] = time
        shift = round(self._segment_offsets[segment_index] / time_base)
        packet.dts += shift
        if packet.pts is not None:
            packet.pts += shift
        end_time = (packet.dts + (packet.duration or 0)) * time_base
        self._end_time = end_time if self._end_time is None else max(self._end_time, end_time)
