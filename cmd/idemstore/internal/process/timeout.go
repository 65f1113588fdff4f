package process

import "time"

// StatusTimedOut is the status of a command that ran out of time, as from timeout(1).
const StatusTimedOut = 124

const (
	// timeToCleanUp lies between asking a command's processes to end and killing them.
	timeToCleanUp = 5 * time.Second
	// timeToDie bounds the wait for killed processes. One that is stuck in the kernel, or is another
	// user's, still has its mark and so holds up its key.
	timeToDie = 2 * time.Second

	familyPoll = 50 * time.Millisecond
)

// enforceTimeout returns once the command has ended, or has been ended with all its descendants. It
// reports whether its time ran out.
func enforceTimeout(spec Spec, command *child, m *mark) bool {
	if spec.Timeout == 0 {
		return false
	}
	select {
	case <-command.ended:
	case <-time.After(spec.Timeout):
	}
	if command.hasEnded() {
		return false
	}

	processes := newFamily(command, m, spec.Detached)
	defer processes.release()
	processes.terminate()
	for deadline := time.Now().Add(timeToCleanUp); processes.isAlive() && time.Now().Before(deadline); {
		time.Sleep(familyPoll)
	}
	// Not by the clock, which could run out before the first kill while we are suspended or /proc is slow.
	for waited := time.Duration(0); processes.isAlive() && waited < timeToDie; waited += familyPoll {
		processes.kill()
		time.Sleep(familyPoll)
	}
	return true
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}
