"""Every family and axis value against the reference: on the GPU, or else in the emulator."""
