package values

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
)

type mapEntry struct{ key, value reflect.Value }

// compareMaps pairs the entries of two maps, and compares keys and values.
func (c *comparison) compareMaps(first, replay reflect.Value, compare compareFunc) *fault {
	if first.Len() != replay.Len() {
		return faultf("has %d entries, and would replay with %d", first.Len(), replay.Len())
	}
	sameKeyType := first.Type().Key() == replay.Type().Key()
	var byText map[string][]mapEntry // replay's entries, once a plain lookup has failed
	for key, value := range first.Seq2() {
		var partner reflect.Value
		if sameKeyType {
			partner = replay.MapIndex(key)
		}
		if !partner.IsValid() {
			if byText == nil {
				byText = c.entriesByText(replay)
			}
			text := c.keyText(key)
			candidates := byText[text]
			if len(candidates) == 0 || compare(key, candidates[0].key) != nil {
				return faultf("has a key that would not replay").atKey(key)
			}
			partner, byText[text] = candidates[0].value, candidates[1:]
		}
		if f := compare(value, partner); f != nil {
			return f.atKey(key)
		}
	}
	return nil
}

func (c *comparison) entriesByText(m reflect.Value) map[string][]mapEntry {
	byText := make(map[string][]mapEntry, m.Len())
	for key, value := range m.Seq2() {
		text := c.keyText(key)
		byText[text] = append(byText[text], mapEntry{key, value})
	}
	return byText
}

// keyText returns a text that a key shares with its replay even where == fails:
// for times, pointers, NaN and numbers whose type has changed.
func (c *comparison) keyText(key reflect.Value) string {
	key = indirect(key)
	switch {
	case !key.IsValid():
		return ""
	case key.Kind() == reflect.String:
		return strconv.Quote(key.String())
	case key.CanInt():
		return fmt.Sprint(key.Int())
	case key.CanUint():
		return fmt.Sprint(key.Uint())
	}
	// Keys that cannot be encoded share the empty text, and are then compared.
	text, _ := marshal(c.codec, addressable(key).Addr().Interface(), math.MaxInt)
	return string(text)
}
