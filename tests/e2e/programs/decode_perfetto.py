"""Decodes a trace with Google's protos, pairs its events as Perfetto does, and prints JSON."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

# An extension of TrackEvent, which the package leaves out.
GPU_CORRELATION = 3000


def check_known(message):
    unknown = {field.field_number for field in UnknownFieldSet(message)}
    assert unknown <= {GPU_CORRELATION}, (message.DESCRIPTOR.name, unknown)
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                check_known(item)


def submitted(event):
    """The ids in the extension, which has only field 1, a varint."""
    digits = [field.data[1:] for field in UnknownFieldSet(event)]
    return [sum((b & 127) << 7 * n for n, b in enumerate(it)) for it in digits]


def value_of(argument, interned):
    if argument.array_values:
        return [value_of(item, interned) for item in argument.array_values]
    if argument.dict_entries:
        return {it.name: value_of(it, interned) for it in argument.dict_entries}
    if argument.HasField("string_value_iid"):
        strings = interned["debug_annotation_string_values"]
        return strings[argument.string_value_iid].str.decode()
    return getattr(argument, argument.WhichOneof("value"))


def track_event(event, interned):
    names = interned["debug_annotation_names"]
    iid = event.name_iid
    return {
        "name": interned["event_names"][iid].name if iid else event.name,
        "links": [*event.flow_ids, *submitted(event)],
        "value": event.counter_value or event.double_counter_value,
        "args": {
            names[it.name_iid].name: value_of(it, interned)
            for it in event.debug_annotations
        },
    }


def gpu_slice(event, interned):
    specifications = interned["gpu_specifications"]
    assert specifications[event.stage_iid].name and event.HasField("gpu_id")
    args = {it.name: getattr(it, it.WhichOneof("value")) for it in event.launch.args}
    return {
        "name": event.name,
        "links": [event.event_id],
        "duration": event.duration,
        "context": event.context,
        "pid": interned["graphics_contexts"][event.context].pid,
        "track": specifications[event.hw_queue_iid].name,
        "args": args | {it.name: it.value for it in event.extra_data},
    }


def path(tracks, uuid):
    track = tracks[uuid]
    if track.HasField("process"):
        return str(track.process.pid)
    if track.HasField("thread"):
        thread = track.thread
        return f"{thread.pid} > thread {thread.thread_name or thread.tid}"
    return f"{path(tracks, track.parent_uuid)} > {track.name}"


def main():
    trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
    check_known(trace)
    tracks, sequences, events = {}, {}, []
    result = {"slices": [], "instants": [], "gpu_slices": []}
    for packet in trace.packet:
        if packet.sequence_flags == 1:
            sequences[packet.trusted_packet_sequence_id] = defaultdict(dict)
        interned = sequences[packet.trusted_packet_sequence_id]
        for field, entries in packet.interned_data.ListFields():
            interned[field.name].update({entry.iid: entry for entry in entries})
        time = {"start": packet.timestamp}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert tracks.get(track.uuid, track).parent_uuid == track.parent_uuid
            tracks[track.uuid] = track
        elif packet.HasField("track_event"):
            event = packet.track_event
            events.append((event, track_event(event, interned) | time))
        elif packet.HasField("gpu_render_stage_event"):
            event = packet.gpu_render_stage_event
            result["gpu_slices"].append(gpu_slice(event, interned) | time)

    stacks = defaultdict(list)
    for event, fields in sorted(events, key=lambda pair: pair[1]["start"]):
        fields["track"] = path(tracks, event.track_uuid)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stacks[event.track_uuid].append(fields)
            result["slices"].append(fields)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            begun = stacks[event.track_uuid].pop()
            begun["duration"] = fields["start"] - begun["start"]
        else:
            result["instants"].append(fields)
    assert not any(stacks.values())
    json.dump(result, sys.stdout)


main()
