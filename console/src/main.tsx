// Signs in, and shows the console for as long as the server takes the token.

import { render, type VNode } from "preact";
import { useState } from "preact/hooks";
import { Connection } from "./api/connection";
import { Http } from "./api/http";
import { Shell } from "./shell";
import { ConnectionContext, useAction, useTitle, useWatch } from "./ui/hooks";
import { Button, Problem } from "./ui/parts";
import { restoreTheme } from "./ui/theme";

const TOKEN = "skep.token";

type Keep = (token: string | null) => void;

function connect(token: string | null): Connection | undefined {
  return token === null ? undefined : new Connection(token);
}

function App(): VNode {
  const [connection, setConnection] = useState(() => connect(localStorage.getItem(TOKEN)));
  const keep: Keep = (token) => {
    if (token === null) localStorage.removeItem(TOKEN);
    else localStorage.setItem(TOKEN, token);
    connection?.close();
    setConnection(connect(token));
  };
  return connection ? <Session connection={connection} keep={keep} /> : <SignIn keep={keep} />;
}

function Session({ connection, keep }: { connection: Connection; keep: Keep }): VNode {
  useWatch(connection);
  if (connection.state === "refused") {
    return <SignIn keep={keep} why="the server no longer knows your token" />;
  }
  return (
    <ConnectionContext value={connection}>
      <Shell signOut={() => keep(null)} />
    </ConnectionContext>
  );
}

function SignIn({ keep, why }: { keep: Keep; why?: string }): VNode {
  const [token, setToken] = useState("");
  const action = useAction();
  useTitle("Sign in");
  const submit = (event: Event): void => {
    event.preventDefault();
    action.run(async () => {
      await new Http(token.trim()).caller();
      keep(token.trim());
    });
  };
  return (
    <main class="sign-in">
      <form class="card form" onSubmit={submit}>
        <img src="icon.svg" alt="" width="44" height="44" />
        <h1>Sign in to Skep</h1>
        <p class="hint">
          Use <code>SKEP_TOKEN</code>, a named token, or the one that <code>skep serve</code>{" "}
          printed when it started.
        </p>
        <label>
          Token
          <input
            type="password"
            autocomplete="current-password"
            required
            autofocus
            value={token}
            onInput={(event) => setToken(event.currentTarget.value)}
          />
        </label>
        <Problem message={action.error ?? why} />
        <Button label="Sign in" look="primary" disabled={action.busy} />
      </form>
    </main>
  );
}

restoreTheme();
render(<App />, document.body);
