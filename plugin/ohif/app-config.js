// OHIF runs this plain script first. It awaits the function, and reads the data source's name from it directly.
window.config = async ({ servicesManager }) => (await import('/ohif/petac/config.js')).configure(servicesManager);
window.config.defaultDataSourceName = 'petac';
