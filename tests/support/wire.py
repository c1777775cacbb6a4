"""What the scripted provider's wire formats share."""

import json
import re


def event(data, name=None):
    named = f"event: {name}\n" if name else ""
    return f"{named}data: {json.dumps(data)}\n\n".encode()


def slices(text):
    """Text in the bits that a stream brings: small ones, or a few large ones if it is long."""
    size = max(4, len(text) // 50)
    return [text[at : at + size] for at in range(0, len(text), size)]


def conversation(turns):
    """The fields of Seen that follow from (role, text) pairs."""
    fields = {"prompt": next(text for role, text in turns if role == "user")}
    role, text = turns[-1]
    if role == "assistant":
        fields["so_far"] = text
    elif quoted := re.search(r"<anchor>(.*)</anchor>", text, re.DOTALL):
        fields |= {"so_far": turns[-2][1], "anchor": quoted[1]}
    elif len(turns) > 2 and (quoted := text.partition(":\n\n")[2]):
        # The anchor ends the instruction, perhaps under a few lines that it stands in.
        lines = quoted.split("\n")
        for anchor in ("\n".join(lines[skipped:]) for skipped in range(len(lines))):
            if anchor and turns[-2][1].endswith(anchor):
                return fields | {"so_far": turns[-2][1], "anchor": anchor}
    return fields


def parsed(arguments):
    """For a format whose tool arguments are an object, and so cannot be half written."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}
