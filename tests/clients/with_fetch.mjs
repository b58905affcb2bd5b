for (const url of process.argv.slice(2)) {
  const response = await fetch(url);
  await response.text();
  console.log(String(response.status));
}
