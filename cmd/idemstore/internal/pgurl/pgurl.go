// Package pgurl reads the URL of a store in PostgreSQL, and keeps its password out of what is shown.
package pgurl

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A URL says where a store is, and how to open it.
type URL struct {
	Pool   *pgxpool.Config
	Schema string        // empty for the default
	Grace  time.Duration // zero for the default
}

// Is reports whether text is meant as a URL, well formed or not.
func Is(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

var resemblance = regexp.MustCompile(`(?is)postgres(ql)?(\+\w+)?(:?//|:.*@)|\bpassword\s*=|\b(host|dbname)=\S*\s+\w+=`)

// Resembles reports whether text names a database in any way, such as a mistyped URL or another
// driver's. It may then hold a password.
func Resembles(text string) bool { return resemblance.MatchString(text) }

// The parts of a malformed URL may each be a piece of the password, so this error names none.
var errMalformed = errors.New("the PostgreSQL URL is malformed; it has the form postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
	"and in a password each of % / ? # @ & and space must be percent-encoded, as in %40 for @")

// Parse reads a URL. No error has any part of the password.
func Parse(text string) (URL, error) {
	parts, query, err := split(text)
	if err != nil {
		return URL{}, err
	}
	parsed := URL{Schema: query.Get("schema")}
	if query.Has("schema") && parsed.Schema == "" {
		return URL{}, errors.New("the schema in the PostgreSQL URL is empty")
	}
	if query.Has("grace") {
		parsed.Grace, err = time.ParseDuration(query.Get("grace"))
		if err != nil || parsed.Grace <= 0 {
			return URL{}, errors.New("the grace in the PostgreSQL URL must be a time such as 30s")
		}
	}
	parsed.Pool, err = pgxpool.ParseConfig(text)
	if refusal, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		refusal.ConnString = withoutSecrets(parts, query)
		return URL{}, refusal
	}
	if err != nil {
		return URL{}, fmt.Errorf("the PostgreSQL URL: %w", err)
	}
	// The server would take these two for settings of its own.
	delete(parsed.Pool.ConnConfig.RuntimeParams, "schema")
	delete(parsed.Pool.ConnConfig.RuntimeParams, "grace")
	return parsed, nil
}

// split refuses a URL in which a character of the password may have ended its part early.
func split(text string) (*url.URL, url.Values, error) {
	parts, err := url.Parse(text)
	if err != nil || strings.Contains(text, "#") || strings.Contains(parts.EscapedPath(), "@") || hasStrayAt(text, parts) {
		return nil, nil, errMalformed
	}
	for pair := range strings.SplitSeq(parts.RawQuery, "&") {
		name, _, hasValue := strings.Cut(pair, "=")
		if pair != "" && !hasValue || strings.Contains(pair, "@") && name != "user" && name != "password" {
			return nil, nil, errMalformed
		}
	}
	query, err := url.ParseQuery(parts.RawQuery)
	if err != nil || hasStrayPassword(parts, query) {
		return nil, nil, errMalformed
	}
	return parts, query, nil
}

var passwordSetting = regexp.MustCompile(`(?i)password\s*=`)

// hasStrayPassword reports whether a wrong separator has made a password parameter part of something else.
func hasStrayPassword(parts *url.URL, query url.Values) bool {
	others := []string{parts.Host, parts.Path, parts.User.Username()}
	for name, values := range query {
		if name != "password" && name != "sslpassword" {
			others = append(others, values...)
		}
	}
	return slices.ContainsFunc(others, passwordSetting.MatchString)
}

// hasStrayAt reports whether pgx would find the host elsewhere than net/url does. For pgx the host
// follows the first @ before the first slash, so the rest of a password would be shown as a host.
func hasStrayAt(text string, parts *url.URL) bool {
	_, afterScheme, _ := strings.Cut(text, "://")
	beforePath, _, _ := strings.Cut(afterScheme, "/")
	if parts.User == nil {
		return strings.Contains(beforePath, "@")
	}
	return strings.Count(beforePath, "@") > 1
}

// shownParameters are needed to reach the same store again, and are no secret.
var shownParameters = []string{
	"dbname", "host", "port", "schema", "service", "sslcert", "sslkey", "sslmode", "sslrootcert", "target_session_attrs", "user",
}

// Show returns a URL without its password, or a stand-in if it is malformed.
func Show(text string) string {
	parts, query, err := split(text)
	if err != nil {
		return "postgres://..."
	}
	return withoutSecrets(parts, query)
}

func withoutSecrets(parts *url.URL, query url.Values) string {
	shown := *parts
	if shown.User != nil {
		shown.User = url.User(shown.User.Username())
	}
	kept := maps.Clone(query)
	maps.DeleteFunc(kept, func(name string, _ []string) bool { return !slices.Contains(shownParameters, name) })
	shown.RawQuery = kept.Encode()
	if shown.Host == "" && shown.Path == "" {
		shown.Path = "/" // or the slashes after the scheme would be left out
	}
	return shown.String()
}
