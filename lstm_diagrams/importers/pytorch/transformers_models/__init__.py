"""Map the recurrent layers of the transformers library, which compute many steps at once, to catalogue cells."""
