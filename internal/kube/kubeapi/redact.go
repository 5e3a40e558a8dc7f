package kubeapi

import (
	"encoding/base64"
	"errors"
	"io"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// minSecret keeps a token such as "a" from mangling every message.
const minSecret = 6

// newRedactor hides the credentials that requests carry. A gateway may repeat them in an
// error, and errors end up in logs and conditions.
func newRedactor(config *rest.Config, base *url.URL) *strings.Replacer {
	secrets := []string{config.BearerToken}
	inURL, _ := base.User.Password()
	for _, pair := range [][2]string{{config.Username, config.Password}, {base.User.Username(), inURL}} {
		if pair[1] != "" {
			secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(pair[0]+":"+pair[1])), pair[1])
		}
	}
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			pairs = append(pairs, secret, "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// A redactedStream hides them in the error that ends a watch.
type redactedStream struct {
	events *shape.EventReader
	body   *gatherer
	io.Closer
	client *Client
}

func (s redactedStream) Next() (shape.Event, error) {
	event, err := s.events.Next()
	if event.InitialEventsEnd {
		s.body.gathering = false
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status.ErrStatus.Message = s.client.redactor.Replace(status.ErrStatus.Message)
		return event, err
	}
	return event, s.client.unquoted(err)
}

// unquoted drops what a parser's error repeats of another cluster's answer. A decoder may
// repeat it in any form, and net/http puts it in quotes, after saying what was wrong.
func (c *Client) unquoted(err error) error {
	if err == nil || c.Cluster == "" {
		return err
	}
	if errors.Is(err, shape.ErrGarbled) {
		return shape.ErrGarbled
	}
	if text, _, quotes := strings.Cut(err.Error(), `"`); quotes {
		return &shortenedError{text + "...", err}
	}
	return err
}

type shortenedError struct {
	text  string
	cause error
}

func (e *shortenedError) Error() string { return e.text }

func (e *shortenedError) Unwrap() error { return e.cause }
