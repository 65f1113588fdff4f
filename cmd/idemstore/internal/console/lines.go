package console

import "bytes"

// maxHeldLine is how much of an unfinished line a LineWriter holds back.
const maxHeldLine = 64 << 10

// A LineWriter writes whole lines, so that those of commands that run together don't mix.
type LineWriter struct {
	console *Console
	to      Stream
	held    []byte
}

// Lines returns a writer for one output of one command.
func (c *Console) Lines(to Stream) *LineWriter { return &LineWriter{console: c, to: to} }

// Write passes on the lines that p completes, and holds back the rest.
func (w *LineWriter) Write(p []byte) (int, error) {
	end := bytes.LastIndexAny(p, "\r\n") + 1
	if len(w.held)+len(p) > maxHeldLine && end == 0 {
		end = len(p)
	}
	var err error
	if end > 0 {
		w.held = append(w.held, p[:end]...)
		err = w.Flush()
	}
	w.held = append(w.held, p[end:]...)
	return len(p), err
}

// Flush writes what is held back.
func (w *LineWriter) Flush() error {
	if len(w.held) == 0 {
		return nil
	}
	err := w.console.write(w.to, w.held)
	w.held = w.held[:0]
	return err
}
