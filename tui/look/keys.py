"""What each key means, grouped by task. A view chooses among these, and can give none of them another meaning."""

from textual.binding import Binding, BindingType

GROUPS: dict[str, dict[str, tuple[str, str]]] = {
    "See what needs you": {
        "N": ("next", "Go to the next worker that needs you"),
        "a": ("answer", "Answer a request, a question or a plan"),
        "w": ("summary", "See what happened while you were away"),
        "f": ("flags", "See what the sandbox blocked"),
        "+": ("allow", "Allow what was blocked"),
        "K": ("allowed", "See what is allowed for whole projects"),
        "r": ("refusals", "See why workers could not start"),
        "v": ("seen", "Mark this as seen, or as not seen"),
        "*": ("all seen", "Mark everything here as seen"),
        "-": ("put off", "Put this worker off until it has news"),
    },
    "Start and talk": {
        "n": ("new", "Start a new worker"),
        "m": ("message", "Write to this worker"),
        "i": ("interrupt", "Interrupt its turn"),
        "s": ("start", "Start it again, or bring it back"),
        "x": ("kill", "Kill it. Nothing is deleted"),
        "$": ("caps", "Change its cost and time caps"),
        "D": ("remove", "Remove what is selected"),
        "Z": ("removed", "See the removed workers"),
        "comma": ("set up", "Set up the project, or accept a file"),
    },
    "Read": {
        "enter": ("open", "Open what is selected"),
        "tab": ("switch", "Move to the other pane"),
        "1": ("output", "Show its output"),
        "2": ("details", "Show its session, folders and use"),
        "3": ("profile", "Show what it can change, read and reach"),
        "4": ("changes", "Show its changes"),
        "e": ("more", "Show more, or less"),
        "[": ("earlier", "Previous tool call, file, page or period"),
        "]": ("later", "Next tool call, file, page or period"),
        "/": ("search", "Search. Enter finds the next match"),
        "l": ("filter", "Filter the list of workers"),
        "ctrl+g": ("group", "Group the list by repository, or by lead"),
        "F": ("follow", "Follow the end of the output"),
        "C": ("copy", "Copy the selection, or the last answer"),
        "I": ("copy id", "Copy the session id"),
        "T": ("tiles", "Watch several workers at once"),
        "p": ("conversations", "See whose conversations are closed to it"),
    },
    "Review": {
        "R": ("review", "Review its change"),
        "t": ("receipt", "Show or hide the receipt"),
        "{": ("previous hunk", "Previous hunk"),
        "}": ("next hunk", "Next hunk"),
        "|": ("columns", "Side by side, or one column"),
        "c": ("comment", "Comment on this line"),
        "X": ("discard", "Discard the comments that are not sent"),
        "B": ("send back", "Send back comments, or what failed"),
        "d": ("new/all", "Only what changed since your comments"),
        "V": ("check", "Run its checks again"),
        "=": ("compare", "Compare the tries at its task"),
        "H": ("turns", "See its turns, to rewind or fork"),
        "z": ("rewind", "Rewind it to the end of this turn"),
    },
    "Land": {
        "M": ("merge", "Merge its work"),
        "L": ("merge all", "Merge all that is ready in its repository"),
        "W": ("skip hooks", "Go on without the git hook that refused"),
        "u": ("undo", "Take back the last merge"),
        "U": ("update", "Bring your branch into its checkout"),
        "b": ("branch", "Put its work on a branch"),
        "P": ("PR", "Open or update its pull request"),
        "E": ("feedback", "Send it its pull request's CI and comments"),
    },
    "Go into a worker": {
        "A": ("attach", "Take over, in the agent's own interface"),
        "!": ("shell", "Open a sandboxed shell in its folder"),
        "o": ("editor", "Open it in your editor"),
        "S": ("server", "Start or stop the project's dev server"),
        "O": ("browser", "Open its server in your browser"),
    },
    "Anywhere": {
        "escape": ("back", "Go back"),
        "?": ("help", "Show these keys"),
        "q": ("quit", "Quit. The workers keep running"),
    },
}
"""For each key, its word in the bottom line and its line in the help."""
MEANINGS = {key: meaning for group in GROUPS.values() for key, meaning in group.items()}


def bindings(actions: dict[str, str], shown: str = "", labels: dict[str, str] | None = None) -> list[BindingType]:
    """`shown` names the keys of the bottom line, the most useful first. `labels` say there what a key acts on."""
    first = shown.split()
    return [
        Binding(key, actions[key], (labels or {}).get(key, MEANINGS[key][0]), key in first, tooltip=MEANINGS[key][1])
        for key in dict.fromkeys([*first, *actions])
    ]
