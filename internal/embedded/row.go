package embedded

import (
	"bytes"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/codec"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

func encodeBody(c *backend.Content, token backend.Token) []byte {
	body := codec.Body{
		TTL: c.TTL, Started: c.StartedAt, Attempts: c.Attempts, Result: c.Result, Fingerprint: c.Fingerprint,
		Dropped: c.ResultDropped, Note: c.Note,
	}
	if c.State == backend.Completed {
		body.Steps = c.StepNames
	} else {
		body.Owner = codec.Owner{Store: token.Owner, Claim: token.Serial}
	}
	return body.Encode()
}

func encodeStep(s backend.Step) []byte {
	return (&codec.Step{Name: s.Name, Value: s.Value, Dropped: s.ValueDropped}).Encode()
}

// withoutValue copies a stored step, leaving out its value.
func withoutValue(part []byte) []byte {
	var step codec.Step
	if step.Decode(part) != nil {
		return bytes.Clone(part)
	}
	return encodeStep(backend.Step{Name: step.Name})
}

// decode returns the row and steps that an item holds, whoever is alive and
// whatever the time.
func decode(item *storage.Item) (backend.Row, []backend.Step, error) {
	state := backend.State(item.Class)
	if state < backend.InProgress || state > backend.Aborted {
		return backend.Row{}, nil, fmt.Errorf("%w: a record has the unknown state %d", storeerr.ErrCorrupt, item.Class)
	}
	var body codec.Body
	err := body.Decode(item.Body)
	var steps []backend.Step
	for i := 0; err == nil && i < len(item.Parts); i++ {
		var step codec.Step
		err = step.Decode(item.Parts[i])
		steps = append(steps, backend.Step{Name: step.Name, Value: step.Value, ValueDropped: step.Dropped})
		body.Steps = append(body.Steps, step.Name)
	}
	if err != nil {
		return backend.Row{}, nil, fmt.Errorf("%w: a record cannot be decoded: %w", storeerr.ErrCorrupt, err)
	}
	return backend.Row{
		Content: backend.Content{
			State: state, TTL: body.TTL, Attempts: body.Attempts, StartedAt: body.Started, Fingerprint: body.Fingerprint,
			Note: body.Note, Result: body.Result, ResultDropped: body.Dropped, StepNames: body.Steps,
		},
		Version: backend.Version{item.Version.Number()},
		Token:   backend.Token{Owner: body.Owner.Store, Serial: body.Owner.Claim},
	}, steps, nil
}

func validate(item *storage.Item) error {
	_, _, err := decode(item)
	return err
}
