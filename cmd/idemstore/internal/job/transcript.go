package job

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"
)

// A run's stored result is transcriptHeader followed by frames:
//
//	| descriptor, 1 or 2 | length, big-endian | output       |
//	| 1 byte             | 4 bytes            | length bytes |
//
// Every later version must read this; another layout needs another header. See
// docs/format-command.md.
const (
	transcriptMagic  = "idemstore-output-"
	transcriptHeader = transcriptMagic + "1\n"
	frameHeaderSize  = 5
)

// The descriptors of a [Frame].
const (
	StdoutFD = 1
	StderrFD = 2
)

var errNotTranscript = errors.New("its result is not the output of 'idemstore run'")

// A recorder collects a command's output in the order in which it arrived.
type recorder struct {
	limit int

	mu        sync.Mutex // guards the rest
	data      []byte     // stops growing once it is over limit, which is how the store knows to drop it
	lastFrame int        // where it starts; zero before the first
}

func newRecorder(limit int) *recorder {
	return &recorder{limit: limit, data: []byte(transcriptHeader)}
}

// copier returns the function that adds output of the descriptor fd.
func (r *recorder) copier(fd byte) func([]byte) {
	return func(p []byte) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.data) > r.limit {
			return
		}
		if r.lastFrame == 0 || r.data[r.lastFrame] != fd {
			r.lastFrame = len(r.data)
			r.data = append(r.data, fd, 0, 0, 0, 0)
		}
		r.data = append(r.data, p...)
		length := len(r.data) - r.lastFrame - frameHeaderSize
		binary.BigEndian.PutUint32(r.data[r.lastFrame+1:], uint32(length))
	}
}

// noteStdinLeftOpen ends the transcript with an empty frame, unless that would cost it its output.
func (r *recorder) noteStdinLeftOpen() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.data)+frameHeaderSize <= r.limit {
		r.data = append(r.data, StdoutFD, 0, 0, 0, 0)
	}
}

// A Frame is a stretch of output on one descriptor.
type Frame struct {
	FD   byte
	Data []byte
}

// A Transcript is the output of a run, in order.
type Transcript []Frame

// ParseTranscript reads the result that a [Once] stored.
func ParseTranscript(result []byte) (Transcript, error) {
	rest, ok := bytes.CutPrefix(result, []byte(transcriptHeader))
	if !ok {
		if bytes.HasPrefix(result, []byte(transcriptMagic)) {
			return nil, errors.New("its output was stored by a newer idemstore, which you need to replay it")
		}
		return nil, errNotTranscript
	}
	var frames Transcript
	for len(rest) > 0 {
		fd := rest[0]
		if len(rest) < frameHeaderSize || fd != StdoutFD && fd != StderrFD {
			return nil, errNotTranscript
		}
		length := binary.BigEndian.Uint32(rest[1:])
		rest = rest[frameHeaderSize:]
		if uint64(length) > uint64(len(rest)) {
			return nil, errNotTranscript
		}
		frames = append(frames, Frame{fd, rest[:length]})
		rest = rest[length:]
	}
	return frames, nil
}

// Output returns all that was written to the descriptor fd.
func (t Transcript) Output(fd byte) []byte {
	var all []byte
	for _, frame := range t {
		if frame.FD == fd {
			all = append(all, frame.Data...)
		}
	}
	return all
}

// LeftStdinOpen reports whether the command is known to have ended without waiting for the end of
// the pipe on its stdin.
func (t Transcript) LeftStdinOpen() bool { return len(t) > 0 && len(t[len(t)-1].Data) == 0 }
