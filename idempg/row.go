package idempg

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A finding is what a statement has learned about a row that it returns.
type finding int64

const (
	unjudged    finding = iota // its owner and its steps were not looked up
	ownerAlive                 // or it is not in progress, and needs none
	ownerSilent                // its owner may be due to be taken for dead
	ownerDead
)

// A storedRow is a row of the table keys. The zero value stands for no row.
type storedRow struct {
	row     backend.Row // as stored, whatever the time and whoever is alive
	exists  bool
	expired bool
	finding finding
	damage  error // set if somebody else has written nonsense to it
}

// scanRow reads the columns of [rowColumns].
func scanRow(source pgx.Row) (storedRow, error) {
	var (
		row                          backend.Row
		key, stepNames               []byte
		version, owner, claim, state int64
		ttl, attempts, found         int64
		started, now                 int64
		expires                      pgtype.Int8
	)
	err := source.Scan(&key, &version, &owner, &claim, &state, &ttl, &attempts, &started, &expires, &now,
		&row.Fingerprint, &row.Note, &row.Result, &row.ResultDropped, &stepNames, &found)
	if err != nil {
		return storedRow{}, err
	}
	row.Key = string(key)
	row.Version = backend.Version{uint64(version)}
	row.State = backend.State(state)
	row.TTL = time.Duration(ttl)
	row.Attempts = int(attempts)
	row.StartedAt = time.UnixMicro(started)
	if row.State != backend.Completed {
		row.Token = backend.Token{Owner: uint64(owner), Serial: uint64(claim)}
	}
	row.ExpiresIn = backend.Forever
	if expires.Valid {
		row.ExpiresAt = time.UnixMicro(expires.Int64)
		row.ExpiresIn = min(row.ExpiresAt.Sub(time.UnixMicro(now)), backend.Forever-1)
	}
	var damage error
	row.StepNames, damage = decodeNames(stepNames)
	if state < int64(backend.InProgress) || state > int64(backend.Aborted) {
		damage = fmt.Errorf("%w: a row has the unknown state %d", storeerr.ErrCorrupt, state)
	}
	return storedRow{row: row, exists: true, expired: row.ExpiresIn <= 0, finding: finding(found), damage: damage}, nil
}

func (s *storedRow) version() int64 { return int64(s.row.Version[0]) }

// isLive reports whether there is a row that has not expired.
func (s *storedRow) isLive() bool { return s.exists && !s.expired }

// needsJudging reports whether more must be read before the row can be shown.
func (s *storedRow) needsJudging() bool {
	return s.isLive() && s.finding == unjudged && s.row.State != backend.Completed
}

// judged returns the row as the rules see it.
func (s *storedRow) judged(key string) backend.Row {
	if !s.isLive() {
		return backend.Row{Key: key}
	}
	row := s.row
	if row.State == backend.InProgress && s.finding == ownerDead {
		row.State = backend.Interrupted
	}
	row.Orphaned = row.State == backend.Interrupted && row.ExpiresAt.IsZero() && row.TTL != backend.Forever
	return row
}

// heldVersion is the version of a key that a caller's transaction is writing.
var heldVersion = backend.Version{0, 1}

// heldRow stands for a row that is not committed yet, and so cannot be read.
func heldRow(key string) backend.Row {
	return backend.Row{Key: key, Content: backend.Content{State: backend.InProgress}, Version: heldVersion, ExpiresIn: backend.Forever}
}

func encodeNames(names []string) (data []byte) {
	for _, name := range names {
		data = binary.BigEndian.AppendUint16(data, uint16(len(name)))
		data = append(data, name...)
	}
	return data
}

func decodeNames(data []byte) (names []string, err error) {
	const lengthSize = 2
	for len(data) >= lengthSize {
		end := lengthSize + int(binary.BigEndian.Uint16(data))
		if end > len(data) {
			break
		}
		names = append(names, string(data[lengthSize:end]))
		data = data[end:]
	}
	if len(data) > 0 {
		return nil, fmt.Errorf("%w: the names of a row's steps are cut short", storeerr.ErrCorrupt)
	}
	return names, nil
}
