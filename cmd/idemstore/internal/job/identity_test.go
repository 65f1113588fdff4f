package job

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
)

func lines(placeholder string, args ...string) list.Template {
	return list.NewTemplate(args, placeholder)
}

// A failure here means that an upgrade would run finished work again. The hashes are from
// sha256sum, by the constructions in docs/format-command.md.
func TestIdentitiesArePinned(t *testing.T) {
	const backup = "idemstore-run-1/backup%2F-v%2F//"
	const gzip = "idemstore-each-1/gzip%2F{}%2F/"
	for _, c := range []struct {
		got              Identity
		key, fingerprint string
	}{
		{OnceIdentity("", "/srv", []string{"backup", "-v"}, nil, ""), "run/backup/e371d4c29b4a5fb0c4f7ff3081c07972/", backup},
		{OnceIdentity("", "/srv", []string{"backup", "-v"}, nil, "2026-W44"), "run/backup/e371d4c29b4a5fb0c4f7ff3081c07972/2026-W44", backup},
		{OnceIdentity("my job", "/srv", []string{"backup", "-v"}, nil, ""), "my job", backup},
		{OnceIdentity("my job", "/srv", []string{"backup", "-v"}, nil, "2026-11"), "my job/2026-11", backup},
		{
			OnceIdentity("", "/srv", []string{"./send", "a b"}, []string{"aa", "bb"}, ""),
			"run/send/a87fc504285c8400b02e5795eee9c38c/", "idemstore-run-1/.%252Fsend%2Fa%2520b%2F/aa%2Fbb%2F/",
		},
		{Identity{DefaultPrefix("/srv", lines("{}", "gzip")), linesFingerprint(lines("{}", "gzip"))}, "each/gzip/5f4d5c9ed2b4e48a80af4f5e1f88fe70/", gzip},
		{Identity{NamedPrefix("my job"), linesFingerprint(lines("{}", "gzip", "{}"))}, "my%20job/", gzip},
		{Identity{NamedPrefix("a/b"), linesFingerprint(lines("@", "gzip", "@"))}, "a%2Fb/", gzip},
		{Identity{NamedPrefix("a"), linesFingerprint(lines("@", "put", "{}", "@"))}, "a/", "idemstore-each-1/put%2F{}%2F@%2F/@/"},
		{Identity{ItemKeys{"pay/", "2026-11"}.Key("a,007"), rowFingerprint([]string{"./pay", "a b"})}, "pay/2026-11/a,007/", "idemstore-row-1/.%2Fpay/a%20b/"},
		{Identity{Key: ItemKeys{"pay/", "2026-11"}.SchemeKey()}, "pay/%id", ""},
	} {
		assert.Equal(t, c.key, c.got.Key)
		assert.Equal(t, c.fingerprint, string(c.got.Fingerprint))
	}

	zeros := func(n int) string { return strings.Repeat("0", n) }
	assert.Equal(t, "job/a%2Fb/", itemKey("job/", "a/b"))
	assert.Equal(t, "job/"+zeros(1019)+"/", itemKey("job/", zeros(1019)))
	assert.Equal(t, "job/"+zeros(48)+"/6fcba785e4c4ad7ae1d9298a8d53532de352bd110bc1ce0dace4c99671f5ef05/", itemKey("job/", zeros(2000)))

	input, err := hashStream(strings.NewReader("k"))
	assert.NoError(t, err)
	assert.Equal(t, "8254c329a92850f6d539dd376f4816ee2764517da5e0235514af433164480d7a", input)
}

func TestKeysFitHoweverTheyAreEscaped(t *testing.T) {
	worst := strings.Repeat("%", 2000)
	for _, key := range []string{
		ItemKeys{NamedPrefix(worst[:MaxName]), "2026-11-01T01-04:00"}.Key(worst),
		itemKey(DefaultPrefix(worst, lines("{}", worst)), worst),
		OnceIdentity("", worst, []string{worst}, nil, "2026-11-01T01-04:00").Key,
	} {
		assert.LessOrEqual(t, len(key), idemstore.MaxKeySize)
	}
}
