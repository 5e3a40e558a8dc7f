package kubeapi

import (
	"context"
	"net/http"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
)

// warnings hands the server's Warning headers to the configuration's handler. It
// passes each text once, since every resume of a watch would repeat it.
type warnings struct {
	handle func(ctx context.Context, code int, agent, text string)
	seen   *lru.Cache
}

func newWarnings(config *rest.Config) *warnings {
	w := &warnings{handle: rest.WarningLogger{}.HandleWarningHeaderWithContext, seen: lru.New(256)}
	switch {
	case config.WarningHandlerWithContext != nil:
		w.handle = config.WarningHandlerWithContext.HandleWarningHeaderWithContext
	case config.WarningHandler != nil:
		w.handle = func(_ context.Context, code int, agent, text string) {
			config.WarningHandler.HandleWarningHeader(code, agent, text)
		}
	}
	return w
}

func (w *warnings) pass(ctx context.Context, header http.Header, redactor *strings.Replacer) {
	parsed, _ := utilnet.ParseWarningHeaders(header["Warning"]) // it returns those that are well formed
	for _, warning := range parsed {
		if _, repeated := w.seen.Get(warning.Text); !repeated {
			w.seen.Add(warning.Text, nil)
			w.handle(ctx, warning.Code, warning.Agent, redactor.Replace(warning.Text))
		}
	}
}
