package process

// A family is only the command here, and there is no way to ask it to end.
type family struct{ command *child }

func newFamily(command *child, _ *mark, _ bool) *family { return &family{command} }

func (f *family) terminate() { f.kill() }

func (f *family) kill() { _ = f.command.cmd.Process.Kill() }

func (f *family) isAlive() bool { return !f.command.hasEnded() }

func (*family) release() {}
