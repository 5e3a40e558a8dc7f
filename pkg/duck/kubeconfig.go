package duck

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// maxKubeconfig is the most that a Secret can hold.
const maxKubeconfig = 1 << 20

// ConfigFromKubeconfig turns a kubeconfig that a tenant has written into a configuration
// for [WithCluster]. It uses the current context, or the only one if none is current.
//
// A kubeconfig that has an exec plugin, an auth provider or a path to a file anywhere in it
// is [ErrRefused], since it could run a program or read the controller's own credentials.
// So is one whose cluster has an http:// server, a proxy-url or insecure-skip-tls-verify,
// since it could have the controller talk to a service that is no API server. Use clientcmd
// for a kubeconfig that you trust.
//
// One that cannot be used is tracker.ErrInvalidReference. No error quotes a credential.
//
// The server may be at any address that the controller can reach, if the kubeconfig's
// authority vouches for it. Check the result's Host if that is too much.
func ConfigFromKubeconfig(data []byte) (*rest.Config, error) {
	if len(data) > maxKubeconfig {
		return nil, invalidKubeconfig("it is larger than 1 MiB")
	}
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, invalidKubeconfig("%s", whyUnreadable(err))
	}
	if err := refuseLocal(file); err != nil {
		return nil, err
	}
	cluster, user, err := currentOf(file)
	if err != nil {
		return nil, err
	}

	// A value that was pasted, or written as a YAML block, often has a line break at its end.
	cluster.Server, user.Token = strings.TrimSpace(cluster.Server), strings.TrimSpace(user.Token)
	server, err := url.Parse(cluster.Server)
	switch {
	case strings.ContainsFunc(user.Token, unicode.IsControl):
		return nil, invalidKubeconfig("its token has a line break or another control character in it")
	case cluster.Server == "":
		return nil, invalidKubeconfig("its cluster has no server")
	case err == nil && server.User != nil:
		return nil, invalidKubeconfig("its server's URL has a user in it; give credentials under users")
	case err != nil || server.Host == "" || server.Scheme != "https" && server.Scheme != "http":
		return nil, invalidKubeconfig("its server is not a URL such as https://example.com:6443")
	}
	if err := refuseUnverified(file.Contexts[file.CurrentContext].Cluster, cluster, server); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		_, err = rest.TLSConfigFor(config)
	}
	if err != nil {
		return nil, invalidKubeconfig("%.300s", err)
	}
	return config, nil
}

func invalidKubeconfig(format string, args ...any) error {
	return failure.New(failure.InvalidReference, "invalid kubeconfig: "+format, args...)
}

var (
	faultyLine  = regexp.MustCompile(`yaml: (line \d+)`)
	faultyField = regexp.MustCompile(`into Go struct field ([\w.-]+)`)
)

// whyUnreadable says where a parser's error arose. Its own text may quote the input.
func whyUnreadable(err error) string {
	text := err.Error()
	if match := faultyLine.FindStringSubmatch(text); match != nil {
		return "it is not valid YAML at " + match[1]
	}
	switch match := faultyField.FindStringSubmatch(text); {
	case strings.Contains(text, "illegal base64"):
		return "a field whose name ends in -data is not valid base64"
	case strings.Contains(text, "duplicate name"):
		return "two of its clusters, users or contexts have the same name"
	case strings.Contains(text, "is registered for version"):
		return "its apiVersion must be v1 and its kind Config, spelled exactly so"
	case strings.HasPrefix(text, "yaml: "):
		return "it is not valid YAML at line 1"
	case match != nil:
		return "the field " + match[1] + " has the wrong type"
	}
	return "it is not a YAML or JSON document of kind Config; if it is in base64, decode it first"
}

func refuse(what, name, field, cure string) error {
	return failure.New(failure.Refused, "kubeconfig refused: %s %.64q has %s; %s (clientcmd loads a kubeconfig that the controller trusts)",
		what, name, field, cure)
}

func refuseUnverified(name string, cluster *clientcmdapi.Cluster, server *url.URL) error {
	switch {
	case server.Scheme != "https":
		return refuse("cluster", name, "an http:// server", "give an https:// one")
	case cluster.ProxyURL != "":
		return refuse("cluster", name, "a proxy-url", "give a server that can be reached without one")
	case cluster.InsecureSkipTLSVerify:
		return refuse("cluster", name, "insecure-skip-tls-verify", "give certificate-authority-data instead")
	}
	return nil
}

func refuseLocal(file *clientcmdapi.Config) error {
	const embed = "put the contents into the kubeconfig, as kubectl config view --flatten does"
	for _, name := range slices.Sorted(maps.Keys(file.AuthInfos)) {
		switch user := file.AuthInfos[name]; {
		case user.Exec != nil:
			return refuse("user", name, "an exec plugin", "give a token or a client certificate instead")
		case user.AuthProvider != nil:
			return refuse("user", name, "an auth-provider", "give a token or a client certificate instead")
		case user.TokenFile != "":
			return refuse("user", name, "a tokenFile", "give the token itself")
		case user.ClientCertificate != "" || user.ClientKey != "":
			return refuse("user", name, "a path in client-certificate or client-key", embed)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(file.Clusters)) {
		if file.Clusters[name].CertificateAuthority != "" {
			return refuse("cluster", name, "a path in certificate-authority", embed)
		}
	}
	return nil
}

// currentOf sets the file's current context if need be. A context that names no user is anonymous.
func currentOf(file *clientcmdapi.Config) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	if file.CurrentContext == "" && len(file.Contexts) == 1 {
		file.CurrentContext = slices.Collect(maps.Keys(file.Contexts))[0]
	}
	current := file.Contexts[file.CurrentContext]
	switch {
	case len(file.Contexts) == 0:
		return nil, nil, invalidKubeconfig("it has no contexts")
	case file.CurrentContext == "":
		return nil, nil, invalidKubeconfig("it has %d contexts, and no current-context to choose one", len(file.Contexts))
	case current == nil:
		return nil, nil, invalidKubeconfig("its current-context, %.64q, is not among its contexts", file.CurrentContext)
	case file.Clusters[current.Cluster] == nil:
		return nil, nil, invalidKubeconfig("its context names the cluster %.64q, which is not among its clusters", current.Cluster)
	case current.AuthInfo == "":
		return file.Clusters[current.Cluster], clientcmdapi.NewAuthInfo(), nil
	case file.AuthInfos[current.AuthInfo] == nil:
		return nil, nil, invalidKubeconfig("its context names the user %.64q, which is not among its users", current.AuthInfo)
	}
	return file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo], nil
}
