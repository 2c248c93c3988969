"""Hardware instructions: the only place with PTX text. Each has a twin in the emulator."""
