package clock

import (
	"encoding/binary"
	"time"
)

// A Mark is what a store saves of its clock. Its fields have fixed sizes, for
// encoding/binary.
type Mark struct {
	At         Time
	Wall, Zero Instant
	Left       [maxCourses]Instant // filled up with Zero
	Boot       Boot
}

// An Instant is a reading of the wall clock, in any year.
type Instant struct {
	Sec  int64
	Nsec int32
}

func instant(t time.Time) Instant { return Instant{t.Unix(), int32(t.Nanosecond())} }

func (i Instant) time() time.Time { return time.Unix(i.Sec, int64(i.Nsec)) }

// Mark returns the clock's present state.
func (c *Clock) Mark() Mark {
	now, wall := c.Read()
	line := c.line.Load()
	m := Mark{At: now, Wall: instant(wall), Zero: instant(line.zero), Boot: c.source.Boot()}
	for i := range m.Left {
		m.Left[i] = m.Zero
		if i < len(line.left) {
			m.Left[i] = instant(line.left[i])
		}
	}
	return m
}

// left returns the zeros of the courses that the wall clock was set back from.
func (m Mark) left() []time.Time {
	var zeros []time.Time
	for _, zero := range m.Left {
		zeros = append(zeros, zero.time())
	}
	return coursesAfter(m.Zero.time(), zeros)
}

// Adopt sets the clock from a mark that an earlier run or another process
// saved. The mark is known to be no older than maxAge, and no record expires
// after horizon.
func (c *Clock) Adopt(m Mark, maxAge time.Duration, horizon Time) {
	wall, mono := c.source.Read()
	age := min(m.age(wall, c.source.Boot()), maxAge, m.longestGap(horizon))

	line := &timeline{at: m.At.Add(age), mono: mono, zero: m.Zero.time(), left: m.left()}
	line, stepped := line.aligned(line.at, wall)
	c.line.Store(line)
	if stepped {
		c.announceStep()
	}
}

// longestGap keeps a clock that is often centuries ahead from using up the range
// of Time, at whose end everything would count as expired. Time past the last
// expiry changes nothing, so little of it is counted. And a gap takes only a
// share of the range that is left, with a century kept for running.
func (m Mark) longestGap(horizon Time) time.Duration {
	const day = 24 * time.Hour
	share := (time.Duration(Never-m.At) - 36500*day) / 16
	return max(0, min(share, max(30*day, time.Duration(horizon-m.At))))
}

// Frozen returns clocks that stand still at m, for copying a store without
// judging how much time has passed.
func (m Mark) Frozen() Source { return frozen{m} }

type frozen struct{ mark Mark }

func (f frozen) Read() (time.Time, time.Duration) { return f.mark.Wall.time(), 0 }
func (f frozen) Boot() Boot                       { return f.mark.Boot }

// Mono reads the monotonic clock.
func (c *Clock) Mono() time.Duration {
	_, mono := c.source.Read()
	return mono
}

// age returns how long ago m was saved, erring low.
func (m Mark) age(wall time.Time, boot Boot) time.Duration {
	then := m.Wall.time()
	sameBoot := boot.ID != 0 && boot.ID == m.Boot.ID
	// The kernel knows by how much the wall clock has been stepped since.
	if step := boot.Millis - m.Boot.Millis; sameBoot && step > tolerance.Milliseconds() {
		return max(0, time.UnixMilli(wall.UnixMilli()-step).Sub(then))
	}
	if unset(then) && !unset(wall) {
		return 0
	}
	// If the clock once went back and has now made up most of that, it may have
	// been wrong while it was behind. It then lacked the time that the machine had
	// been off as well, so nothing tells how much of the jump is time passing. A
	// small setback is more likely a correction, and costs only its own length.
	gap := max(0, wall.Sub(then))
	for _, zero := range m.left() {
		switch setback := zero.Sub(m.Zero.time()); {
		case gap <= setback/2:
		case setback > time.Hour:
			return 0
		default:
			return max(0, gap-setback)
		}
	}
	return gap
}

// unset reports whether t comes from a clock that has never been set.
func unset(t time.Time) bool { return t.Year() < 1990 }

// MarkSize is the length of an encoded Mark.
const MarkSize = 8 + (2+maxCourses)*instantSize + 16

const instantSize = 12

// Append adds m to b in the bytes that encoding/binary would give it, big-endian.
// Every commit does this, so it is spelled out.
func (m *Mark) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, uint64(m.At))
	b = m.Zero.append(m.Wall.append(b))
	for _, zero := range m.Left {
		b = zero.append(b)
	}
	b = binary.BigEndian.AppendUint64(b, m.Boot.ID)
	return binary.BigEndian.AppendUint64(b, uint64(m.Boot.Millis))
}

func (i Instant) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, uint64(i.Sec))
	return binary.BigEndian.AppendUint32(b, uint32(i.Nsec))
}

// ParseMark reads what [Mark.Append] wrote.
func ParseMark(b *[MarkSize]byte) Mark {
	var m Mark
	_, _ = binary.Decode(b[:], binary.BigEndian, &m) // fails only on too few bytes
	return m
}
