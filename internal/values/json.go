package values

import (
	"encoding/json"
	"reflect"
)

// JSON is the codec that follows encoding/json.
type JSON struct{}

// Name returns "json".
func (JSON) Name() string { return "json" }

// Marshal is json.Marshal.
func (JSON) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

// Unmarshal is json.Unmarshal, but returns an error for data that does not fit v.
func (JSON) Unmarshal(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		return err
	}
	if misfit := checkJSONFit(data, reflect.TypeOf(v)); misfit != nil {
		return misfit
	}
	return nil
}
