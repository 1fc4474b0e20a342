"""How things are put to a person: words, tones and the style sheet. Commands use the words too."""
