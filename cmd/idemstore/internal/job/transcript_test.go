package job

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pinnedTranscript is in users' stores, so every version must replay it.
const pinnedTranscript = "idemstore-output-1\n" +
	"\x01\x00\x00\x00\x08one two\n" + "\x02\x00\x00\x00\x05oops\n" + "\x01\x00\x00\x00\x06three\n"

func TestTranscriptFormatIsPinned(t *testing.T) {
	log := newRecorder(1000)
	stdout, stderr := log.copier(StdoutFD), log.copier(StderrFD)
	stdout([]byte("one "))
	stdout([]byte("two\n"))
	stderr([]byte("oops\n"))
	stdout([]byte("three\n"))
	assert.Equal(t, pinnedTranscript, string(log.data))

	log.noteStdinLeftOpen()
	assert.Equal(t, pinnedTranscript+"\x01\x00\x00\x00\x00", string(log.data))
}

func FuzzParseTranscript(f *testing.F) {
	for end := range len(pinnedTranscript) + 1 {
		f.Add([]byte(pinnedTranscript[:end]))
	}
	f.Add([]byte(transcriptHeader + "\x01\xff\xff\xff\xff"))
	f.Add([]byte(transcriptHeader + "\x03\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, result []byte) {
		frames, err := ParseTranscript(result)
		if err != nil {
			return
		}
		// What is accepted is accounted for to the last byte.
		size := len(transcriptHeader) + len(frames)*frameHeaderSize + len(frames.Output(StdoutFD)) + len(frames.Output(StderrFD))
		require.Len(t, result, size)
	})
}
