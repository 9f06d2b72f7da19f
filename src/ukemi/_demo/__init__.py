"""`ukemi demo`: a small agent, the things that go wrong for it, and the showing of them."""
